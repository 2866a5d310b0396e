import sys

from anatomark.cli import main

if __name__ == "__main__":
    sys.exit(main())
