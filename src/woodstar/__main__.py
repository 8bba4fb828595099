from woodstar.cli import main

main()
