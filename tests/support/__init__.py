"""Real servers and processes for the tests, the fault run and the benchmark."""
