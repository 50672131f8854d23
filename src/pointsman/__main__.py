from pointsman.cli.entry import main

main()
