{
 "id": "stale",
 "namespace": "acme",
 "tasks": [
  {
   "id": "log",
   "type": "io.kestra.plugin.core.log.Log",
   "message": "ran"
  }
 ],
 "triggers": [
  {
   "id": "t",
   "type": "io.kestra.plugin.kestra.ee.assets.FreshnessTrigger",
   "assetId": "locked",
   "maxStaleness": "PT30M",
   "interval": "PT30M"
  }
 ]
}