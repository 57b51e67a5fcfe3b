from mpiwhy.cli.main import main

main()
