"""`python -m bench.studies.speed.worker MODULE:FUNCTION [ARGUMENT...]` prints a result as JSON."""

import json
import sys
from pkgutil import resolve_name

if __name__ == "__main__":
    print(json.dumps(resolve_name(sys.argv[1])(*sys.argv[2:])))
