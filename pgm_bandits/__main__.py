"""``python -m pgm_bandits`` is the ``pgm-bandits`` command."""

from pgm_bandits.cli.app import main

if __name__ == "__main__":
    main()
