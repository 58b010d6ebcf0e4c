"""What the operator gives assetd: the config file, secrets, and the reading of YAML."""
