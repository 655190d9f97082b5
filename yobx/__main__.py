from yobx.cli import main

main()
