"""`python -m reshuffle`."""

from reshuffle.cli import main

main()
