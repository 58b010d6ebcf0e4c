{
 "id": "retried",
 "namespace": "acme",
 "tasks": [
  {
   "id": "make",
   "type": "io.kestra.plugin.scripts.shell.Commands",
   "commands": [
    "echo handed on > a.txt"
   ],
   "outputFiles": [
    "a.txt"
   ]
  },
  {
   "id": "each",
   "type": "io.kestra.plugin.core.flow.ForEach",
   "values": [
    "x",
    "y"
   ],
   "tasks": [
    {
     "id": "work",
     "type": "io.kestra.plugin.scripts.shell.Commands",
     "commands": [
      "test {{ taskrun.value }} = x -o {{ taskrun.attemptsCount }} = 1"
     ],
     "retry": {
      "type": "constant",
      "interval": "PT30M",
      "maxAttempts": 2
     },
     "assets": {
      "outputs": [
       {
        "id": "item_{{ taskrun.value }}",
        "type": "io.kestra.plugin.ee.assets.Table"
       }
      ]
     }
    }
   ]
  },
  {
   "id": "use",
   "type": "io.kestra.plugin.scripts.shell.Commands",
   "commands": [
    "cat a.txt"
   ],
   "inputFiles": {
    "a.txt": "{{ outputs.make.outputFiles['a.txt'] }}"
   }
  }
 ]
}