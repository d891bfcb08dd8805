
network_index = 7 # the office's
control_planes = {
  server_type = "cx23", location = "nbg1", private_interface = "ens10"
  count = "1", labels = [], taints = []
}
agent_nodepools = [{
  name = "store", server_type = "cx33", location = "nbg1", count = 2
  private_ip_index = 4, volume_size = 20, labels = ["usage=storage"]
}]
