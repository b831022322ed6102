from simtake.cli import main

main()
