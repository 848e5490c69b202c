from latentdyn.cli import main

main()
