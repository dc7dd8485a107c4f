import sys
from pathlib import Path

# For good, and not for one test: the processes that the harness starts inherit the path.
sys.path.append(str(Path(__file__).parents[3] / "benchmarks"))
sys.path.append(str(Path(__file__).parent))
