from cbench.cli import main

main()
