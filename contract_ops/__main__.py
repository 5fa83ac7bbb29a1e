from contract_ops.cli.app import main

main()
