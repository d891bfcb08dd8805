module "kube-hetzner" {
  source       = "kube-hetzner/kube-hetzner/hcloud"
  providers    = { hcloud = hcloud }
  hcloud_token = var.hcloud_token
  cluster_name = "shop"

  control_plane_nodepools = [
    { name = "first", server_type = "cx23", location = "nbg1", labels = [], taints = [], count = 2 },
    { name = "second", server_type = "cx23", location = "fsn1", labels = [], taints = [], count = 1 },
  ]
  agent_nodepools = [
    { name = "", server_type = "cx23", location = "", labels = [], taints = [], count = 0 },
    { name = "web", server_type = "cx33", location = "nbg1", labels = ["tier=web"], taints = [], count = 2, swap_size = "2G" },
    {
      name = "store", server_type = "cax21", location = "nbg1", labels = [], taints = ["disk=big:NoSchedule"]
      longhorn_volume_size = 50
      nodes = { "20" = { location = "hel1" }, "3" = {} }
    },
  ]
  autoscaler_nodepools = [{
    name = "burst", server_type = "cx43", location = "nbg1", min_nodes = 1, max_nodes = 5
    labels = { "node.kubernetes.io/role" : "peak" }
    taints = [{ key = "peak", value = "yes", effect = "NoExecute" }]
  }]
  dns_servers = ["192.0.2.53", "2001:db8::53"]
}
