//! libpq's file of passwords, with lines of the form `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::path::PathBuf;

use jms_core::Result;
use jms_net::files::{NamedFile, lines};
use tokio_postgres::Config;
use tokio_postgres::config::Host;

/// The password of each host. A file that does not exist gives an empty list.
pub(super) async fn look_up(path: Option<PathBuf>, config: &Config) -> Result<Vec<Option<String>>> {
    let (Some(path), config) = (path, config.clone()) else { return Ok(Vec::new()) };
    jms_net::blocking(move || {
        let Some(metadata) = path.metadata().ok().filter(|one| one.is_file()) else {
            return Ok(Vec::new());
        };
        let file = NamedFile::new("passfile", path);
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
            tracing::warn!("{file} is ignored, since others can read it; run chmod 600 on it");
            return Ok(Vec::new());
        }
        // Its other lines are other programs' business.
        let passwords = passwords_in(&String::from_utf8_lossy(&file.read()?), &config);
        if passwords.iter().flatten().any(|one| one.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(file.error("the password is not UTF-8; save the file as that"));
        }
        Ok(passwords)
    })
    .await
}

fn passwords_in(text: &str, config: &Config) -> Vec<Option<String>> {
    let own_name = || std::env::var("USER").or_else(|_| std::env::var("USERNAME")).ok();
    let user = config.get_user().map(str::to_owned).or_else(own_name).unwrap_or_default();
    let (database, ports) = (config.get_dbname().unwrap_or(&user), config.get_ports());
    let of_host = |(at, host): (usize, &Host)| {
        let port = ports.get(at).or(ports.first()).unwrap_or(&5432).to_string();
        let host = match host {
            Host::Tcp(name) => name.as_str(),
            #[cfg(unix)]
            Host::Unix(_) => "localhost",
        };
        lines(text).filter(|line| !line.starts_with('#')).map(fields).find_map(|fields| {
            let mut pairs = fields.iter().zip([host, &port, database, &user]);
            fields
                .get(4)
                .filter(|_| pairs.all(|(field, own)| field == "*" || field == own))
                .cloned()
        })
    };
    config.get_hosts().iter().enumerate().map(of_host).collect()
}

/// A backslash makes the next character literal.
fn fields(line: &str) -> Vec<String> {
    let (mut all, mut field, mut letters) = (Vec::new(), String::new(), line.chars());
    while let Some(letter) = letters.next() {
        match letter {
            ':' => all.push(std::mem::take(&mut field)),
            '\\' => field.push(letters.next().unwrap_or(letter)),
            _ => field.push(letter),
        }
    }
    all.push(field);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_matches_gives_the_password() {
        let text =
            "# db:*:*:*:comment\r\ndb:1:*:me:port\r\n\r\ndb:5432:shop:me:a\\:b\\\\\r\n*:*:*:me:any";
        let found = |config: &str| passwords_in(text, &config.parse().unwrap()).remove(0);
        assert_eq!(found("host=db user=me dbname=shop").unwrap(), "a:b\\");
        assert_eq!(found("host=db user=me port=1").unwrap(), "port");
        assert_eq!(found("host=other user=me").unwrap(), "any");
        assert_eq!(found("host=db user=you"), None);
    }
}
