{
 "id": "quiet",
 "namespace": "acme",
 "tasks": [
  {
   "id": "log",
   "type": "io.kestra.plugin.core.log.Log",
   "message": "ran"
  }
 ]
}