//! The health service, and the two services that it subscribes to.

use jms_api::soap::{Client, Endpoint, QName};

use crate::support::Shell;

/// Below the ports that the system hands out, so that no other test gets it during a restart.
fn address_to_reuse() -> String {
    let mut addresses = (0..100).map(|_| format!("127.0.0.1:{}", fastrand::u16(22_000..32_000)));
    addresses.find(|address| std::net::TcpListener::bind(address).is_ok()).unwrap()
}

#[tokio::test]
async fn the_system_is_unhealthy_only_above_either_bound() {
    let shell = Shell::new(env!("CARGO_BIN_EXE_health"));
    let cpu_address = address_to_reuse();
    let (mut cpu, cpu_url) = shell.start(&["cpu", "--listen", &cpu_address]).when_serving();
    let (mut storage, storage_url) = shell.start(&["storage"]).when_serving();
    // A reading from before the monitor counts too. The refusal shows that it has been taken.
    cpu.type_line("20\n101");
    cpu.stderr.after("\"101\" is not a percentage");
    let (mut monitor, url) =
        shell.start(&["monitor", "--cpu", &cpu_url, "--storage", &storage_url]).when_serving();
    assert_eq!(monitor.stdout.after(""), "unknown: CPU 20%, storage unknown");

    let status = QName::new("urn:example:health", "Status").unwrap();
    for (is_cpu, reading, report) in [
        (false, "90", "healthy: CPU 20%, storage 90%"),
        (true, "95", "healthy: CPU 95%, storage 90%"),
        (true, "95.1", "unhealthy: CPU 95.1%, storage 90%"),
        (true, "NaN\n92", "healthy: CPU 92%, storage 90%"),
        (false, " 91%", "unhealthy: CPU 92%, storage 91%"),
        (false, "50", "healthy: CPU 92%, storage 50%"),
    ] {
        if is_cpu { &mut cpu } else { &mut storage }.type_line(reading);
        assert_eq!(monitor.stdout.after(""), report);
        let served = Client::new().property(&Endpoint::new(&url), &status).await.unwrap();
        assert_eq!(served[0].text(), report.split_once(':').unwrap().0);
    }

    cpu.kill();
    assert_eq!(monitor.stdout.after(""), "unknown: CPU unknown, storage 50%");
    let mut cpu = shell.start(&["cpu", "--listen", &cpu_address]).when_ready();
    cpu.type_line("99");
    cpu.end_input();
    assert_eq!(monitor.stdout.after(""), "unhealthy: CPU 99%, storage 50%");
    for process in [monitor, cpu, storage] {
        process.stop();
    }
}

#[test]
fn a_monitor_refuses_the_wrong_service() {
    let shell = Shell::new(env!("CARGO_BIN_EXE_health"));
    let (_cpu, url) = shell.start(&["cpu"]).when_serving();
    shell
        .start(&["monitor", "--cpu", &url, "--storage", &url])
        .fails("cannot subscribe to {urn:example:health}StorageUsage");
}
