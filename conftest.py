pytest_plugins = ["querybench.benchmark.plugin", "pytester"]
