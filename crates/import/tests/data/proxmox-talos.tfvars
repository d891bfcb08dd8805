
cluster_name       = "lab"
talos_version      = "1.12.6"
control_plane_vip  = "192.168.10.20"
image_cache_proxy  = "192.168.10.5:5000"
proxmox_node       = "pve1"
nodes = [
  { name = "cp-1", role = "controlplane", networks = [{ ip = "192.168.10.21" }] },
  { name = "store-1", role = "worker", tags = ["storage"], proxmox_node = "pve2", additional_disk_size = 500,
    networks = [{ ip = "192.168.10.41/24" }, { ip = "10.20.0.41/24", bridge = "vmbr1" }] },
]
