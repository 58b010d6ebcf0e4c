{
 "id": "hourly",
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
   "type": "io.kestra.plugin.core.trigger.Schedule",
   "cron": "@hourly",
   "recoverMissedSchedules": "LAST"
  }
 ]
}