//! What a cgroup's path alone says, under the systemd and the cgroupfs drivers.

const ID_DIGITS: usize = 64;

/// What stands between the start of a folder's name and a container's id.
const RUNTIME_PREFIXES: [&str; 7] =
    ["", "docker-", "libpod-", "libpod-payload-", "crio-", "cri-containerd-", "nerdctl-"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role<'a> {
    /// With its UID.
    Pod(String),
    /// With its id.
    Container(&'a str),
    /// With its name.
    Lxc(&'a str),
    Unit(&'a str),
}

/// The folders of `path` that are something, outermost first, each with the path up to it.
pub fn roles(path: &str) -> impl Iterator<Item = (Role<'_>, &str)> {
    let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
    ends.filter_map(|end| {
        let (above, name) = path[..end].rsplit_once('/')?;
        Some((role(above, name)?, &path[..end]))
    })
}

fn role<'a>(above: &str, name: &'a str) -> Option<Role<'a>> {
    let pod = || pod_uid(above, name).map(Role::Pod);
    let lxc = || {
        let in_folder = matches!(above, "/lxc" | "/lxc.payload").then_some(name);
        name.strip_prefix("lxc.payload.").or(in_folder).map(Role::Lxc)
    };
    let is_unit = matches!(
        name.rsplit_once('.'),
        Some((_, "service" | "scope" | "socket" | "mount" | "swap"))
    );
    container_id(name)
        .map(Role::Container)
        .or_else(pod)
        .or_else(lxc)
        .or(is_unit.then_some(Role::Unit(name)))
}

fn container_id(name: &str) -> Option<&str> {
    // containerd under the cgroupfs driver takes a systemd name literally: `slice:prefix:id`.
    let name = name.rsplit(':').next()?;
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (prefix, id) = name.split_at_checked(name.len().checked_sub(ID_DIGITS)?)?;
    (RUNTIME_PREFIXES.contains(&prefix) && id.bytes().all(|digit| digit.is_ascii_hexdigit()))
        .then_some(id)
}

/// `kubepods/burstable/podUID`, or `kubepods-burstable-podUID.slice` with `_` for `-`.
fn pod_uid(above: &str, name: &str) -> Option<String> {
    let uid = match name.strip_suffix(".slice") {
        Some(slice) if slice.contains("kubepods") => slice.rsplit_once("-pod")?.1,
        None if above.contains("kubepods") => name.strip_prefix("pod")?,
        _ => return None,
    };
    let is_uid = uid.len() >= 32
        && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte));
    is_uid.then(|| uid.replace('_', "-"))
}

/// The user whose session `path` is in, and who may run rootless containers.
pub fn user(path: &str) -> Option<&str> {
    path.strip_prefix("/user.slice/user-")?.split_once(".slice").map(|(uid, _)| uid)
}
