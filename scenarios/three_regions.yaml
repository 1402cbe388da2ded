# Twelve sites in three regions. Inside a region the links are fast; what leaves it shares one link, and is billed.
#
#   firma-net simulate scenarios/three_regions.yaml
#   firma-net sweep scenarios/three_regions.yaml      # varies the regions' shared uplinks

clients: 12
rounds: 20

data: {source: digits, partition: label-skew}
model: {hidden: [1024, 1024]}    # 4.5 MB

protocols:
  - fedavg
  - hierfavg                                            # one site in each region averages it first
  - {name: rdfl, label: rdfl as listed}                 # every neighbour is in another region
  - {name: rdfl, label: rdfl nearest, order: nearest}   # only three of the ring's edges leave a region

network:
  uplink: 1 Gbit/s
  downlink: 1 Gbit/s
  server: {uplink: 1 Gbit/s, downlink: 1 Gbit/s}
  latency_matrix:
    file: data/regions.csv
    times: round-trip
    regions: [europe, us-east, asia]    # dealt to the clients in turn; the server is in the first
  regions:
    europe: {uplink: 100 Mbit/s}
    us-east: {uplink: 100 Mbit/s}
    asia: {uplink: 100 Mbit/s}
  price: 0.09 $/GB                      # of what leaves a region; an example, so put in your provider's

compute: {preset: workstation, price: 1.20 $/h}    # for each machine, the server too

sweep:
  vary:
    network.regions.*.uplink: 10..1000 Mbit/s:5:log
  seeds: 3
