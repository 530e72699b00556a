# Which server a single task goes to: weights, max_fails, max_conns and hash=.

use lib 't/lib';
use Test::Fanout;

sub server { fetch_json(shift)->{results}{a}{body}{server} }
sub failed_attempts { scalar nginx->log_lines(qr/fanout .*failed: /) }

run_blocks;

__DATA__

=== weights give the order that proxy_pass has, with or without a zone
--- fleet: 5
--- http_config eval
CORE::join '', map { <<"END" } [ plain => '' ], [ zoned => 'zone zoned 1m;' ];
    upstream $_->[0] {
        $_->[1]
        server \$TEST_NGINX_FLEET_1 weight=5;
        server \$TEST_NGINX_FLEET_2;
        server \$TEST_NGINX_FLEET_3 weight=3;
        server \$TEST_NGINX_FLEET_4;
        server \$TEST_NGINX_FLEET_5 weight=3;
    }
END
--- config
    location /fanout { fanout_task a http://$arg_name; }
    location /proxy  { proxy_pass http://$arg_name; }
--- scenario
for my $name (qw(plain zoned)) {
    is_deeply [ map { server "/fanout?name=$name" } 1 .. 30 ], [ map { fetch_json("/proxy?name=$name")->{server} } 1 .. 30 ], $name;
}



=== hash= picks the server that "hash consistent" does, however it is written
--- fleet: 4
--- http_config eval
CORE::join '', map { <<"END" } [ plain => '' ], [ zoned => 'zone zoned 1m;' ];
    upstream $_->[0] {
        $_->[1]
        hash \$arg_key consistent;
        server \$TEST_NGINX_FLEET_1 weight=3;
        server \$TEST_NGINX_FLEET_2;
        server \$TEST_NGINX_FLEET_3 down;
        server \$TEST_NGINX_FLEET_4;
        server \$TEST_NGINX_REFUSED;
        server \$TEST_NGINX_BACKEND_UNIX;
        server 127.2:\$TEST_NGINX_BACKEND_PORT;
    }
END
--- config
    location /fanout { fanout_map $arg_keys http://$arg_name/ hash=$fanout_item; }
    location /proxy  { proxy_pass http://$arg_name; }
--- scenario
my @keys = map {"key$_"} 1 .. 200;
for my $name (qw(plain zoned)) {
    my %expected = map { $_ => fetch_json("/proxy?name=$name&key=$_")->{server} } @keys;
    is keys { reverse %expected }->%*, 5, 'every live server has keys';
    matches fetch_json("/fanout?name=$name&keys=" . join ',', @keys)->{results},
        { map { $_ => { body => { server => $expected{$_} } } } @keys }, $name;
}



=== an empty key goes by the weights, and a key may come from an earlier task
--- fleet: 3
--- backend
'/key' => reply_json({ key => 'k' })
--- config
    location /arg { fanout_task a http://fleet hash=$arg_key; }
    location /set {
        fanout_task key http://$TEST_NGINX_BACKEND/key;
        fanout_set $key key /key;
        fanout_task a http://fleet hash=$key after=key;
    }
--- scenario
is_deeply [ map { server '/arg' } 1 .. 3 ], [ backend->fleet ];
is server('/set'), server('/arg?key=k') for 1 .. 3;



=== one request pays for a dead server, whichever timeout ends it
--- fleet: 3
--- http_config eval
CORE::join '', map { <<"END" } qw(connect task whole);
    upstream $_ { server \$TEST_NGINX_STALLED fail_timeout=1h; server \$TEST_NGINX_FLEET_1; server \$TEST_NGINX_FLEET_2; }
END
--- config
    location /connect { fanout_task a http://connect; fanout_connect_timeout 300ms; }
    location /task    { fanout_task a http://task timeout=300ms; }
    location /whole   { fanout_task a http://whole; fanout_timeout 300ms; }
--- scenario
is_deeply [ map { fetch('/connect')->{status} } 1 .. 9 ], [ (200) x 9 ];
is_deeply [ map { fetch('/task')->{status} } 1 .. 9 ],    [ 502, (200) x 8 ];
is_deeply [ map { fetch('/whole')->{status} } 1 .. 9 ],   [ 504, (200) x 8 ];
is failed_attempts, 3;
is nginx->log_lines(qr/\[warn\].* server $TEST_NGINX_STALLED is left out for 3600s \(max_fails\)/), 3;



=== max_fails counts broken connections and no status, and 0 turns it off
--- fleet: 2
--- http_config
    upstream thrice { server $TEST_NGINX_FLEET_1 max_fails=3 fail_timeout=1h; server $TEST_NGINX_FLEET_2; }
    upstream never  { server $TEST_NGINX_FLEET_1 max_fails=0; server $TEST_NGINX_FLEET_2; }
    fanout_keepalive 0;
--- backend
map {
    my $failure = $_->[1];
    $_->[0] => sub ($request) { $request->{server} eq $ENV{TEST_NGINX_FLEET_1} ? $failure : reply }
} [ '/closes' => hangup ], [ '/busy' => reply(503) ]
--- config
    location / { fanout_task a http://$arg_name; }
--- scenario
my $failures = sub ($path) { scalar grep { fetch($path)->{status} != 200 } 1 .. 12 };
is $failures->('/busy?name=thrice'),   6;
is $failures->('/closes?name=thrice'), 3;
is $failures->('/closes?name=never'),  6, "one upstream's marks are not another's";



=== after fail_timeout one task tries the server, and a success brings it back
--- fleet: 2
--- http_config
    upstream pair { server $TEST_NGINX_FLEET_1 fail_timeout=2s; server $TEST_NGINX_FLEET_2; }
--- backend
'/break' => hangup, '/held' => [ gate, echo ]
--- config
    location /     { fanout_task a http://pair; }
    location /many { fanout_map 1,2,3,4,5,6 http://pair/held; }
--- scenario
is fetch('/break')->{status}, 502;
sleep 2.1;
my $client = start '/many';
backend->wait_for(in_flight => 6);
is scalar(grep { $_->{server} eq '$TEST_NGINX_FLEET_1' } backend->requests('/held')->@*), 1;
backend->release;
is $client->json->{succeeded}, 6;
is_deeply [ sort map { server '/' } 1, 2 ], [ sort map {$_} backend->fleet ];



=== when every server is marked they are tried anyway, and fanout_each calls a marked one
--- fleet: 3
--- http_config
    upstream pair { server $TEST_NGINX_FLEET_1 fail_timeout=1h; server $TEST_NGINX_FLEET_2 fail_timeout=1h; }
--- backend
'/break' => hangup
--- config
    location /     { fanout_task a http://pair; }
    location /each { fanout_each http://pair; }
--- scenario
is fetch('/break')->{status}, 502 for 1, 2;
is fetch('/')->{status}, 200;
is fetch_json('/each')->{succeeded}, 2;



=== the addresses of a name are remembered between lookups
--- dns
'pods.test' => [qw(127.0.0.1 127.0.0.9)]
--- config
    resolver $TEST_NGINX_RESOLVER ipv6=off;
    location / { fanout_task a http://pods.test:$TEST_NGINX_BACKEND_PORT; }
--- scenario
is fetch('/')->{status}, 200 for 1 .. 8;
is failed_attempts, 1;



=== at max_conns a task goes to another server, then to a backup, and then waits its turn
--- fleet: 3
--- http_config
    upstream small {
        server $TEST_NGINX_FLEET_1 max_conns=1;
        server $TEST_NGINX_FLEET_2 max_conns=2;
        server $TEST_NGINX_FLEET_3 max_conns=1 backup;
    }
--- backend
'/held' => [ gate, reply ]
--- config
    location /      { fanout_map 1,2,3,4,5,6,7,8,9 http://small/held; }
    location /brief { fanout_task a http://small timeout=1ms; fanout_timeout 200ms; }
--- scenario
my $client = start '/';
backend->wait_for(in_flight => 4);
matches fetch_json('/brief')->{results}{a}, { error => 'timeout', sent => false, message => qr/^no server came under its max_conns/ };
is_deeply [ sort map { $_->{server} } backend->requests->@* ], [ sort map { $ENV{"TEST_NGINX_FLEET_$_"} } 1, 2, 2, 3 ];
backend->release;
is $client->json->{succeeded}, 9;
is backend->stats->{peak}, 4;



=== a task that is cancelled gives its place under max_conns to the next
--- http_config
    upstream one { server $TEST_NGINX_BACKEND max_conns=1; }
--- backend
'/hang' => hang
--- config
    location / { fanout_task a http://one; }
--- scenario
my $first = start '/hang';
backend->wait_for(in_flight => 1);
my ($leaving, $second) = map { start $_ } '/hang', '/next';
$_->reset for $leaving, $first;
is $second->response->{status}, 200;



=== a task that cannot use the free server holds up no other
--- fleet: 2
--- http_config
    upstream pair { server $TEST_NGINX_FLEET_1 max_conns=1; server $TEST_NGINX_FLEET_2; }
--- backend
'/held' => [ gate, reply ], '/once' => in_turn(reply(503), reply), '/500' => reply(500)
--- config
    location /        { fanout_task a http://pair retries=1; }
    location /breaker { fanout_task a http://pair/500; fanout_breaker 1 time=1h; }
--- scenario
my $held = start '/held';
backend->wait_for(in_flight => 1);
matches fetch_json('/once')->{results}{a}, { ok => true, attempts => 2 };

is fetch('/breaker')->{status}, 502;
my $barred = start '/breaker';
is server('/'), '$TEST_NGINX_FLEET_2' for 1 .. 3;
ok !$barred->answered;
backend->release;
is $barred->json->{results}{a}{status}, 500;



=== a server is not marked for time that a task spent waiting, nor for a fault of this machine
--- fleet: 2
--- http_config
    upstream pair { server $TEST_NGINX_FLEET_1 max_conns=1; server $TEST_NGINX_FLEET_2 max_conns=1; }
--- backend
'/slow' => [ delay(0.02), reply ]
--- config
    location /     { fanout_map $arg_ids http://pair/slow; fanout_timeout 3s; fanout_concurrency 1000; }
    location /bind { fanout_task a http://pair; fanout_bind 127.0.0.1:$TEST_NGINX_SERVER_PORT; }
--- scenario
like fetch_json('/bind')->{results}{a}{message}, qr/bind/;
is fetch('/?ids=' . join ',', 1 .. 400)->{status}, 504;
is nginx->log_lines(qr/is left out/), 0;
--- expected_alert: bind\(
