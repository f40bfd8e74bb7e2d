from segrow.cli import main

main()
