"""`python -m refluid`, the same as the `refluid` command."""

from refluid.cli import main

if __name__ == "__main__":
    main()
