"""Microsoft's SDK signs in to the sandbox, creates, polls, lists and deletes."""

import pytest
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError, ResourceNotFoundError
from azure.identity import ClientSecretCredential
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.network import NetworkManagementClient
from azure.mgmt.resource.resources import ResourceManagementClient

SUBSCRIPTION = "00000000-0000-0000-0000-000000000000"


@pytest.fixture
def served(project):
    with project("azure-kubeadm").serve("--sandbox-delay", "100ms") as served:
        yield served


def connect(served, client, secret=None):
    variables, endpoint = served["variables"], served["endpoints"]["azure"]
    local = {"connection_verify": served["caFile"], "use_env_settings": False}
    credential = ClientSecretCredential(
        variables["AZURE_TENANT_ID"],
        variables["AZURE_CLIENT_ID"],
        secret or variables["AZURE_CLIENT_SECRET"],
        authority=endpoint,
        disable_instance_discovery=True,
        **local,
    )
    return client(credential, SUBSCRIPTION, base_url=endpoint, polling_interval=0.02, **local)


def located(**properties):
    return {"location": "westus2", "properties": properties}


def test_the_sdk_creates_polls_lists_and_deletes(served):
    resources, network, compute = (
        connect(served, client)
        for client in (ResourceManagementClient, NetworkManagementClient, ComputeManagementClient)
    )
    resources.resource_groups.create_or_update("lab", {"location": "westus2"})
    space = {"addressPrefixes": ["10.0.0.0/16"]}
    made = network.virtual_networks.begin_create_or_update("lab", "net", located(addressSpace=space)).result()
    assert made.provisioning_state == "Succeeded"
    subnet = network.subnets.begin_create_or_update(
        "lab", "net", "nodes", {"properties": {"addressPrefix": "10.0.1.0/24"}}
    ).result()
    configuration = {"name": "main", "properties": {"subnet": {"id": subnet.id}}}
    nic = network.network_interfaces.begin_create_or_update(
        "lab", "nic", located(ipConfigurations=[configuration])
    ).result()
    assert nic.ip_configurations[0].private_ip_address == "10.0.1.4"

    disk = compute.disks.begin_create_or_update(
        "lab", "data", located(creationData={"createOption": "Empty"}, diskSizeGB=16)
    ).result()
    vm = located(
        hardwareProfile={"vmSize": "Standard_D2s_v5"},
        networkProfile={"networkInterfaces": [{"id": nic.id}]},
        osProfile={"computerName": "one", "adminUsername": "keel", "adminPassword": "Not-used-1"},
        storageProfile={
            "imageReference": {
                "publisher": "Canonical",
                "offer": "ubuntu-24_04-lts",
                "sku": "server",
                "version": "latest",
            },
            "osDisk": {"createOption": "FromImage", "deleteOption": "Delete"},
            "dataDisks": [{"lun": 0, "createOption": "Attach", "managedDisk": {"id": disk.id}}],
        },
    )
    compute.virtual_machines.begin_create_or_update("lab", "one", vm).result()
    assert [(vm.name, vm.provisioning_state) for vm in compute.virtual_machines.list("lab")] == [("one", "Succeeded")]
    assert "Standard_D2s_v5" in {sku.name for sku in compute.resource_skus.list(filter="location eq 'westus2'")}

    with pytest.raises(HttpResponseError, match="InUseSubnetCannotBeDeleted"):
        network.subnets.begin_delete("lab", "net", "nodes")
    compute.virtual_machines.begin_delete("lab", "one").result()
    assert [(disk.name, disk.disk_state) for disk in compute.disks.list_by_resource_group("lab")] == [
        ("data", "Unattached")
    ]
    assert {resource.name for resource in resources.resources.list_by_resource_group("lab")} == {"net", "nic", "data"}
    resources.resource_groups.begin_delete("lab").result()
    with pytest.raises(ResourceNotFoundError):
        network.virtual_networks.get("lab", "net")


def test_a_wrong_secret_gets_no_token(served):
    with pytest.raises(ClientAuthenticationError, match="AADSTS7000215"):
        list(connect(served, ResourceManagementClient, secret="wrong").resource_groups.list())
