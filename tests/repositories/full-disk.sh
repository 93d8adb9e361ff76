# An agent fills the data folder's disk, and the user interrupts it. Runs in namespaces of its own.
set -euo pipefail
export HOME=$PWD/home HALLPASS_DATA_DIR=$PWD/disk/data
mkdir -p home/app disk
mount -t tmpfs -o size=16m disk disk
mkdir -m 700 disk/data
echo "agents.profiles.scripted.command = ['$HALLPASS', 'scripted-agent']" >disk/data/hallpass.toml
"$HALLPASS" serve --listen 127.0.0.1:0 >log 2>&1 &
until "$HALLPASS" project create app --path home/app >/dev/null 2>&1; do sleep 0.05; done
"$HALLPASS" thread create worker --project app --agent scripted --mode auto >/dev/null
"$HALLPASS" thread create other --project app >/dev/null
"$HALLPASS" thread say worker 'Run sleep 1; cat /dev/zero >/tmp/big; touch full; exec sleep 601' >/dev/null
until [ -e home/app/full ]; do sleep 0.05; done
# These use up the database's own free pages.
for size in 60000 6000 600 6; do
  while "$HALLPASS" thread say other "$(head -c "$size" /dev/urandom | base64 -w0)" >/dev/null 2>&1; do :; done
done

{ "$HALLPASS" thread interrupt worker 2>&1 || true; } | grep -o 'stopped all the same'
while pgrep -fx 'sleep 601' >/dev/null; do sleep 0.05; done
echo 'its command has ended'
rm disk/data-sandboxes/projects/app/tmp/big
until "$HALLPASS" thread show worker 2>/dev/null | grep -om1 interrupted; do sleep 0.1; done
