"""`python -m fuzzer`, the same as `fuzz`."""

from fuzzer.cli import main

if __name__ == "__main__":
    main()
