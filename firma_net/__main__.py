from firma_net.cli import main

main(prog_name="firma-net")
