use keelwright_sandbox::{Options, Service};
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use crate::{Harness, NEVER};

const GROUP: &str = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/Lab";

struct Arm {
    harness: Harness,
    token: String,
}

fn id(path: &str) -> String {
    format!("{GROUP}/providers/Microsoft.{path}")
}

fn located(properties: Value) -> Value {
    json!({"location": "West US 2", "properties": properties})
}

fn subnet(range: &str) -> Value {
    json!({"name": "nodes", "properties": {"addressPrefix": range}})
}

fn network(range: &str, subnets: &[Value]) -> Value {
    located(json!({"addressSpace": {"addressPrefixes": [range]}, "subnets": subnets}))
}

fn interface(address: &str) -> Value {
    let subnet = json!({"id": id("Network/virtualNetworks/net/subnets/nodes")});
    let properties = json!({"subnet": subnet, "privateIPAllocationMethod": "Static", "privateIPAddress": address});
    located(json!({"ipConfigurations": [{"name": "main", "properties": properties}]}))
}

fn vm(custom_data: &str) -> Value {
    located(json!({
        "hardwareProfile": {"vmSize": "Standard_D2s_v5"},
        "networkProfile": {"networkInterfaces": [{"id": id("Network/networkInterfaces/nic")}]},
        "osProfile": {"computerName": "vm", "adminUsername": "keel", "adminPassword": "Not-used-1", "customData": custom_data},
        "storageProfile": {
            "imageReference": {"publisher": "Canonical", "offer": "ubuntu-24_04-lts", "sku": "server", "version": "latest"},
            "osDisk": {"name": "system", "createOption": "FromImage"},
        },
    }))
}

async fn code(request: RequestBuilder) -> Value {
    request
        .send()
        .await
        .unwrap()
        .json::<Value>()
        .await
        .unwrap_or_default()["error"]["code"]
        .take()
}

impl Arm {
    /// A group with a network that has one subnet.
    async fn new(adjust: impl FnOnce(&mut Options)) -> Self {
        let harness = Harness::with(adjust).await;
        let variables = harness.sandbox.variables();
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &variables["AZURE_CLIENT_ID"]),
            ("client_secret", &variables["AZURE_CLIENT_SECRET"]),
            ("scope", "https://management.azure.com/.default"),
        ];
        let url = format!(
            "https://login.microsoftonline.com/{}/oauth2/v2.0/token",
            variables["AZURE_TENANT_ID"]
        );
        let reply: Value = harness
            .client
            .post(url)
            .form(&form)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        let arm = Self {
            harness,
            token: reply["access_token"].as_str().unwrap().to_owned(),
        };
        arm.plant(GROUP, located(json!({}))).await;
        arm.plant(
            &id("Network/virtualNetworks/net"),
            network("10.0.0.0/16", &[subnet("10.0.0.0/24")]),
        )
        .await;
        arm
    }

    async fn plant(&self, id: &str, body: Value) {
        let reply = self
            .harness
            .sandbox
            .call(
                Service::Azure,
                "PUT",
                &format!("{id}?api-version=2025-05-01"),
                body,
            )
            .await
            .unwrap();
        assert!(reply.status < 300, "{}", reply.body);
    }

    fn request(&self, method: &str, path: &str, body: Value) -> RequestBuilder {
        let url = format!(
            "https://management.azure.com{}?api-version=2025-05-01",
            id(path)
        );
        self.harness
            .request(method, &url, &body)
            .bearer_auth(&self.token)
    }

    async fn send(&self, method: &str, path: &str, body: Value) -> Response {
        self.request(method, path, body)
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap()
    }

    async fn get(&self, path: &str) -> Value {
        self.send("GET", path, Value::Null)
            .await
            .json()
            .await
            .unwrap()
    }

    async fn follow(&self, url: &str) -> Value {
        self.harness
            .client
            .get(url)
            .bearer_auth(&self.token)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap()
    }

    async fn outcome(&self, started: Response) -> Value {
        self.follow(started.headers()["azure-asyncoperation"].to_str().unwrap())
            .await
    }
}

#[tokio::test]
async fn a_put_drops_the_subnets_that_it_leaves_out_unless_they_are_in_use() {
    let arm = Arm::new(|_| {}).await;
    let (path, bare) = ("Network/virtualNetworks/net", network("10.0.0.0/16", &[]));
    arm.send(
        "PUT",
        "Network/networkInterfaces/nic",
        interface("10.0.0.4"),
    )
    .await;
    assert_eq!(
        code(arm.request("PUT", path, bare.clone())).await,
        "InUseSubnetCannotBeDeleted"
    );
    assert_eq!(
        code(arm.request("DELETE", path, Value::Null)).await,
        "InUseSubnetCannotBeDeleted"
    );
    arm.send("DELETE", "Network/networkInterfaces/nic", Value::Null)
        .await;
    arm.send("PUT", path, bare).await;
    assert_eq!(
        arm.harness.listed().await,
        ["network net", "resourceGroup Lab"]
    );
}

#[tokio::test]
async fn a_network_takes_one_write_at_a_time_and_minds_etags() {
    let arm = Arm::new(|options| options.delay = NEVER).await;
    let put = |name: &str, range| {
        arm.request(
            "PUT",
            &format!("Network/virtualNetworks/net/subnets/{name}"),
            subnet(range),
        )
    };
    assert_eq!(
        code(put("nodes", "10.0.0.0/23").header("if-match", "W/\"stale\"")).await,
        "PreconditionFailed"
    );
    assert_eq!(
        code(put("nodes", "10.0.0.0/23").header("if-none-match", "*")).await,
        "PreconditionFailed"
    );
    let started = put("a", "10.0.1.0/24").send().await.unwrap();
    assert_eq!(started.status(), 201);
    assert_eq!(arm.outcome(started).await["status"], "InProgress");
    assert_eq!(
        code(put("b", "10.0.2.0/24")).await,
        "AnotherOperationInProgress"
    );
}

#[tokio::test]
async fn reserved_foreign_and_taken_addresses_are_refused() {
    let arm = Arm::new(|_| {}).await;
    arm.send(
        "PUT",
        "Network/networkInterfaces/first",
        interface("10.0.0.4"),
    )
    .await;
    for (address, expected) in [
        ("10.0.0.3", "PrivateIPAddressInReservedRange"),
        ("10.0.0.255", "PrivateIPAddressInReservedRange"),
        ("10.0.1.4", "PrivateIPAddressNotInSubnet"),
        ("10.0.0.4", "PrivateIPAddressIsAllocated"),
    ] {
        assert_eq!(
            code(arm.request(
                "PUT",
                "Network/networkInterfaces/second",
                interface(address)
            ))
            .await,
            expected
        );
    }
}

#[tokio::test]
async fn a_vm_hides_its_custom_data_and_leaves_its_disk_behind() {
    let arm = Arm::new(|_| {}).await;
    arm.send(
        "PUT",
        "Network/networkInterfaces/nic",
        interface("10.0.0.4"),
    )
    .await;
    let path = "Compute/virtualMachines/vm";
    assert_eq!(
        arm.outcome(arm.send("PUT", path, vm("b25l")).await).await["status"],
        "Succeeded"
    );
    assert_eq!(arm.harness.sandbox.user_data().await.unwrap()["vm"], "one");
    assert_eq!(
        code(arm.request("PUT", path, vm("dHdv"))).await,
        "PropertyChangeNotAllowed"
    );

    let first_page = arm.get("Compute/virtualMachines").await;
    assert_eq!(first_page["value"], json!([]));
    let listed = &arm.follow(first_page["nextLink"].as_str().unwrap()).await["value"][0];
    assert_eq!(listed["id"], id(path).replace("/Lab/", "/LAB/"));
    assert!(listed["properties"]["osProfile"]["customData"].is_null());

    arm.send("DELETE", path, Value::Null).await;
    assert!(
        arm.harness
            .listed()
            .await
            .contains(&"systemDisk system".to_owned())
    );
}

#[tokio::test]
async fn a_failed_vm_stays_behind_and_keeps_its_interface_reserved() {
    let arm = Arm::new(|options| {
        (options.speed, options.faults.failing_operations) = (1.0, vec!["virtualMachines".into()])
    })
    .await;
    arm.send(
        "PUT",
        "Network/networkInterfaces/nic",
        interface("10.0.0.4"),
    )
    .await;
    let path = "Compute/virtualMachines/vm";
    assert_eq!(
        arm.outcome(arm.send("PUT", path, vm("")).await).await["status"],
        "Failed"
    );
    assert_eq!(
        arm.get(path).await["properties"]["provisioningState"],
        "Failed"
    );
    arm.send("DELETE", path, Value::Null).await;
    assert_eq!(
        code(arm.request("DELETE", "Network/networkInterfaces/nic", Value::Null)).await,
        "NicReservedForAnotherVm"
    );
}

#[tokio::test]
async fn a_peering_that_lost_one_side_must_lose_the_other() {
    let arm = Arm::new(|_| {}).await;
    arm.plant(
        &id("Network/virtualNetworks/far"),
        network("10.1.0.0/16", &[]),
    )
    .await;
    let to = |name| json!({"properties": {"remoteVirtualNetwork": {"id": id(&format!("Network/virtualNetworks/{name}"))}}});
    let [out, back] = ["net", "far"]
        .map(|name| format!("Network/virtualNetworks/{name}/virtualNetworkPeerings/peer"));
    for (method, path, body, state) in [
        ("PUT", &out, to("far"), "Initiated"),
        ("PUT", &back, to("net"), "Connected"),
        ("DELETE", &back, Value::Null, "Disconnected"),
    ] {
        arm.send(method, path, body).await;
        assert_eq!(arm.get(&out).await["properties"]["peeringState"], state);
    }
    assert_eq!(
        code(arm.request("PUT", &back, to("net"))).await,
        "RemotePeeringIsDisconnected"
    );
}

#[tokio::test]
async fn an_image_needs_a_whole_vhd_written_under_a_signature() {
    let arm = Arm::new(|_| {}).await;
    let account =
        json!({"location": "westus2", "kind": "StorageV2", "sku": {"name": "Standard_LRS"}});
    assert_eq!(
        code(arm.request("PUT", "Storage/storageAccounts/disks", account.clone())).await,
        "MissingSubscriptionRegistration"
    );
    arm.plant(&id("Storage/storageAccounts/disks"), account)
        .await;
    arm.plant(
        &id("Storage/storageAccounts/disks/blobServices/default/containers/vhd"),
        json!({}),
    )
    .await;
    let order = json!({"canonicalizedResource": "/blob/disks/vhd", "signedResource": "c", "signedPermission": "rcw", "signedExpiry": "2099-01-01T00:00:00Z"});
    let signed: Value = arm
        .send(
            "POST",
            "Storage/storageAccounts/disks/listServiceSas",
            order,
        )
        .await
        .json()
        .await
        .unwrap();
    let (client, blob) = (
        &arm.harness.client,
        "https://disks.blob.core.windows.net/vhd/os.vhd",
    );
    let url = format!("{blob}?{}", signed["serviceSasToken"].as_str().unwrap());

    let source = "https://factory.talos.dev/image/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba/v1.12.6/azure-amd64.vhd";
    let vhd = client
        .get(source)
        .send()
        .await
        .unwrap()
        .bytes()
        .await
        .unwrap();
    let create = |url: &str| {
        client
            .put(url)
            .header("x-ms-blob-type", "PageBlob")
            .header("x-ms-blob-content-length", vhd.len())
            .header("content-length", 0)
            .send()
    };
    assert_eq!(
        create(&url.replace("sp=rcw", "sp=rcwd"))
            .await
            .unwrap()
            .status(),
        403
    );
    assert_eq!(create(&url).await.unwrap().status(), 201);

    let disk = json!({"osType": "Linux", "osState": "Generalized", "blobUri": blob});
    let image = located(json!({"hyperVGeneration": "V2", "storageProfile": {"osDisk": disk}}));
    let import = async || {
        arm.outcome(arm.send("PUT", "Compute/images/os", image.clone()).await)
            .await
    };
    assert_eq!(import().await["error"]["code"], "InvalidVhd");
    let pages = client
        .put(format!("{url}&comp=page"))
        .header("x-ms-page-write", "update");
    pages
        .header("x-ms-range", format!("bytes=0-{}", vhd.len() - 1))
        .body(vhd)
        .send()
        .await
        .unwrap();
    assert_eq!(import().await["status"], "Succeeded");
}

#[tokio::test]
async fn a_token_of_one_cloud_does_not_open_another() {
    let arm = Arm::new(|_| {}).await;
    let elsewhere = arm
        .follow(&format!(
            "https://management.chinacloudapi.cn{GROUP}?api-version=2021-04-01"
        ))
        .await;
    assert_eq!(
        elsewhere["error"]["code"],
        "InvalidAuthenticationTokenAudience"
    );
}

#[tokio::test]
async fn documents_of_any_shape_get_an_answer() {
    let arm = Arm::new(|_| {}).await;
    let odd = json!([3, {"name": "a", "properties": "text"}]);
    let lists = json!({"subnets": odd, "securityRules": odd, "ipConfigurations": odd, "probes": odd, "storageProfile": odd});
    for kind in [
        "Network/virtualNetworks",
        "Network/networkSecurityGroups",
        "Network/networkInterfaces",
        "Network/loadBalancers",
        "Compute/virtualMachines",
    ] {
        for body in [json!([]), located(lists.clone())] {
            assert_eq!(
                arm.request("PUT", &format!("{kind}/odd"), body)
                    .send()
                    .await
                    .unwrap()
                    .status(),
                400,
                "{kind}"
            );
        }
    }
}
