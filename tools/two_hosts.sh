#!/usr/bin/env bash
# Runs `refflow run ARGS...` on four ranks across two hosts, which are network namespaces with
# their own host names, joined by a bridge. It needs root and iproute2.
set -euo pipefail
name=refflow$$ network=10.213.7 scratch=$(mktemp -d)

cleanup() {
  for host in 2 3; do ip netns delete "$name-$host" || true; done
  ip netns delete "$name-1" || true
  rm -rf "$scratch"
}
trap cleanup EXIT

ip netns add "$name-1"
ip -n "$name-1" link add bridge0 type bridge
ip -n "$name-1" address add "$network.1/24" dev bridge0
ip -n "$name-1" link set bridge0 up
ip -n "$name-1" link set lo up
for host in 2 3; do
  ip netns add "$name-$host"
  ip -n "$name-1" link add "port$host" type veth peer name eth0 netns "$name-$host"
  ip -n "$name-1" link set "port$host" master bridge0 up
  ip -n "$name-$host" address add "$network.$host/24" dev eth0
  ip -n "$name-$host" link set eth0 up
  ip -n "$name-$host" link set lo up
done

# Stands in for ssh: it is given the host's address, and then a command line.
cat > "$scratch/enter" <<END
#!/usr/bin/env bash
host=\${1##*.}; shift
exec ip netns exec "$name-\$host" unshare --uts --ipc bash -c "hostname host\$host; \$*"
END
chmod +x "$scratch/enter"

ip netns exec "$name-1" mpiexec -launcher rsh -launcher-exec "$scratch/enter" \
  -localhost "$network.1" -hosts "$network.2:2,$network.3:2" -n 4 python -m refflow run "$@"
for host in 2 3; do
  sent=$(ip netns exec "$name-$host" cat /sys/class/net/eth0/statistics/tx_bytes)
  echo "host$host sent $sent bytes over its link"
done
