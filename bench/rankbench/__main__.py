from rankbench.cli.app import main

main()
