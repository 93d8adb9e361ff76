# shellcheck shell=bash
# Runs in new network, mount and process namespaces. This machine is 198.51.100.1, and its only neighbour is .2, which
# is also its name server. Each greets on port 4321. Prints what is heard outside a sandbox and inside one.
set -eu
export HOME=$PWD/home HALLPASS_DATA_DIR=$PWD/data PATH=$PATH:/usr/sbin
mkdir home api
wait_for() { until [ -e "$1" ]; do sleep 0.02; done; }

unshare --net sh -c 'touch far; exec sleep 600' &
far=$!
wait_for far
on_far() { nsenter --net="/proc/$far/ns/net" "$@"; }
ip link set lo up
ip link add near type veth peer name far netns "$far"
ip address add 198.51.100.1/24 dev near
ip link set near up
on_far ip address add 198.51.100.2/24 dev far
on_far ip link set far up
echo 'nameserver 198.51.100.2' >resolv.conf
mount --bind resolv.conf /etc/resolv.conf

# shellcheck disable=SC2016
greet='$s = IO::Socket::INET->new(Listen => 5, LocalPort => 4321) or die; open F, ">$ARGV[0]";
  while ($c = $s->accept) { print $c "hello"; close $c }'
# Every name has the one IPv4 address, and no other record.
# shellcheck disable=SC2016
resolve='$s = IO::Socket::INET->new(Proto => "udp", LocalPort => 53) or die; open F, ">$ARGV[0]";
  while ($s->recv($query, 512)) {
    ($id, $question) = unpack "n x10 a*", $query;
    @answer = $question =~ /\0\x01\0\x01\z/ ? pack("n3 N n C4", 0xc00c, 1, 1, 60, 4, 198, 51, 100, 2) : ();
    $s->send(join "", pack("n6", $id, 0x8180, 1, scalar @answer, 0, 0), $question, @answer)
  }'
perl -MIO::Socket::INET -e "$greet" near-greets &
on_far perl -MIO::Socket::INET -e "$greet" far-greets &
on_far perl -MIO::Socket::INET -e "$resolve" far-resolves &
"$HALLPASS" serve >/dev/null &
for file in near-greets far-greets far-resolves data/server.json; do wait_for "$file"; done
"$HALLPASS" project create api --path api >/dev/null

# shellcheck disable=SC2016
listen='for host in far.test 198.51.100.1; do echo "$0 $host: $(cat </dev/tcp/$host/4321 || echo nothing)"; done'
bash -c "$listen" outside
"$HALLPASS" project shell api -- bash -c "$listen" inside
