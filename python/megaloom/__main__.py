from megaloom.cli import main

main()
