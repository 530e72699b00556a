# Upstreams under every balancer, nginx's own or not.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== fair, which keeps its peers in a form of its own
--- needs: $ENV{FANOUT_TEST_FAIR}
--- main_config eval
'load_module ' . ($ENV{FANOUT_TEST_FAIR} // '') . ';'
--- fleet: 3
--- http_config
    upstream pool { fair; server $TEST_NGINX_FLEET_1; server $TEST_NGINX_FLEET_2; server $TEST_NGINX_FLEET_3 down; }
--- config
    location /each { fanout_each http://pool; }
    location /hash { fanout_task a http://pool hash=$arg_key; }
    location /any  { fanout_task a http://$arg_name/; }
    # HERE
--- refused
location /one { fanout_task a http://pool; } => /upstream "pool" has "fair"/
location /one { fanout_batch http://pool; }  => /upstream "pool" has "fair"/
--- scenario
is_deeply report_keys(fetch('/each')->{body}), [ '$TEST_NGINX_FLEET_1', '$TEST_NGINX_FLEET_2' ];
is fetch('/hash?key=1')->{status}, 200;
matches fetch_json('/any?name=pool')->{results}{a}, { error => 'invalid', message => qr/"fair"/ };



=== sticky, which the module cannot follow either
--- needs: nginx->at_least('1.29.6')
--- http_config
    upstream before { sticky cookie id; least_conn; server 127.0.0.1:1; }
    upstream after  { least_conn; sticky cookie id; keepalive 2; server 127.0.0.1:1; }
--- config
    location / {
        # HERE
    }
--- refused
fanout_task a http://before; => /upstream "before" has "sticky"/
fanout_task a http://after;  => /upstream "after" has "sticky"/
--- accepted
fanout_each http://after;
fanout_task a http://after hash=$uri;



=== of two methods the last counts, as it does for nginx
--- fleet: 3
--- http_config
    upstream twice { hash $arg_a; hash $arg_b; server $TEST_NGINX_FLEET_1; server $TEST_NGINX_FLEET_2; server $TEST_NGINX_FLEET_3; }
--- config
    location /      { fanout_task a http://twice/; fanout_format raw; }
    location /proxy { proxy_pass http://twice/; }
--- scenario
is fetch_json("/?a=1&b=$_")->{server}, fetch_json("/proxy?a=1&b=$_")->{server} for 1 .. 10;



=== nginx's own, with and without a zone
--- fleet: 3
--- http_config eval
my @methods = ('least_conn', 'ip_hash', 'hash $uri', 'hash $uri consistent', 'random two', 'keepalive 2');
CORE::join '', map {
    my $zone = $_ % 2 ? "zone z$_ 64k;" : '';
    "upstream u$_ { $methods[$_ / 2]; $zone" . ' server $TEST_NGINX_FLEET_1; server $TEST_NGINX_FLEET_2 down; server $TEST_NGINX_FLEET_3; }'
} 0 .. 11;
--- config
    location / { fanout_each http://$arg_name/; }
--- scenario
is_deeply report_keys(fetch("/?name=u$_")->{body}), [ '$TEST_NGINX_FLEET_1', '$TEST_NGINX_FLEET_3' ], "upstream $_" for 0 .. 11;



=== a draining server still serves, so fanout_each calls it; a single task is a new client
--- needs: nginx->at_least('1.29.6')
--- fleet: 3
--- http_config
    upstream plain { server $TEST_NGINX_FLEET_1 drain; server $TEST_NGINX_FLEET_2; server $TEST_NGINX_FLEET_3 down; }
    upstream zoned { zone z 64k; server $TEST_NGINX_FLEET_1 drain; server $TEST_NGINX_FLEET_2; server $TEST_NGINX_FLEET_3 down; }
--- config
    location /each { fanout_each http://$arg_name/; }
    location /one  { fanout_task a http://$arg_name/; }
--- scenario
for my $name (qw(plain zoned)) {
    is_deeply report_keys(fetch("/each?name=$name")->{body}), [ '$TEST_NGINX_FLEET_1', '$TEST_NGINX_FLEET_2' ], $name;
    is fetch_json("/one?name=$name")->{results}{a}{body}{server}, '$TEST_NGINX_FLEET_2' for 1 .. 3;
}
