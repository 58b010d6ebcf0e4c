{
 "id": "ship",
 "namespace": "acme",
 "tasks": [
  {
   "id": "ship",
   "type": "io.kestra.plugin.ee.assets.AssetShipper",
   "assetExporters": [
    {
     "id": "exports",
     "type": "io.kestra.plugin.ee.assets.FileAssetExporter",
     "format": "JSON",
     "directory": "exports"
    }
   ]
  }
 ]
}