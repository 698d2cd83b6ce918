from veilfit.cli import main

main()
