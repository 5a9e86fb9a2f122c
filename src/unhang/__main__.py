from unhang.cli import main

main()
