{
 "id": "late",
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
   "id": "on",
   "type": "io.kestra.plugin.ee.assets.EventTrigger",
   "events": [
    "CREATED",
    "UPDATED"
   ],
   "assetId": "late"
  }
 ]
}