from assetd.cli.main import main

main()
