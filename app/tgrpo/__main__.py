from tgrpo.cli.main import main

main()
