from queuety_pg.cli import main

main()
