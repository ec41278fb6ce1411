"""``python -m bayesstack``."""

from bayesstack.cli import main

if __name__ == "__main__":
    main()
