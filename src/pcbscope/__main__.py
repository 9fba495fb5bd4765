from pcbscope.cli import main

main()
