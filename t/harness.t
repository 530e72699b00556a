# The harness itself, tried with proxy_pass: the other files rely on its counts and gates.

use lib 't/lib';
use Test::Fanout;

certificate 'ca';
certificate 'site', issuer => 'ca', names => 'DNS:site.test';

run_blocks;

__DATA__

=== the backend echoes and records a request
--- config
    location / { proxy_pass http://$TEST_NGINX_BACKEND; }
--- request
POST /path?query
hello
--- json
method => 'POST', target => '/path?query', body => 'hello', absent => undef
--- received
{ server => '$TEST_NGINX_BACKEND', path => '/path', headers => { 'content-length' => 5 } }



=== a gate holds clients of both protocols across a reload
--- fleet: 2
--- backend
'/held' => [ gate, reply(201, 'done') ]
--- config
    location / { proxy_pass http://fleet; }
--- scenario
my ($client, $http2) = (start('/held'), http2_client);
my $stream = $http2->request('/held');
backend->wait_for(in_flight => 2);
my $old = nginx->reload;
ok !$client->answered, 'nothing is answered while the gate is shut';
backend->release;
matches [ $client->response, $http2->response($stream) ], [ ({ status => 201, body => 'done' }) x 2 ];
matches backend->stats, { peak => 2, connections => 2 };
$http2->leave;
nginx->wait_for_exit($old);



=== turns, DNS, a unix socket, and ports that refuse or stall
--- dns
'pod.test' => ['127.0.0.2']
--- backend
'/flaky' => in_turn(reset_connection, [ delay(0.01), reply(503) ], reply(200))
--- config
    resolver $TEST_NGINX_RESOLVER;
    location / { proxy_pass http://$arg_to; proxy_connect_timeout 300ms; }
    location /unix { proxy_pass http://$TEST_NGINX_BACKEND_UNIX; }
--- scenario
my $pod = 'pod.test:$TEST_NGINX_BACKEND_PORT';
is_deeply [ map { fetch("/flaky?to=$pod")->{status} } 1 .. 4 ], [ 502, 503, 200, 200 ];
is fetch_json("/?to=$pod")->{server}, '127.0.0.2:$TEST_NGINX_BACKEND_PORT';
is fetch_json('/unix')->{server}, '$TEST_NGINX_BACKEND_UNIX';
is fetch('/?to=$TEST_NGINX_REFUSED')->{status}, 502;
is fetch('/?to=$TEST_NGINX_STALLED')->{status}, 504;



=== certificates verify
--- needs: nginx->built_with('http_ssl')
--- http_config
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1 ssl;
        ssl_certificate     $TEST_NGINX_SANDBOX/site.crt;
        ssl_certificate_key $TEST_NGINX_SANDBOX/site.key;
        return 200 "secure\n";
    }
--- config
    location / {
        proxy_pass https://127.0.0.1:$TEST_NGINX_PORT_1;
        proxy_ssl_verify on;
        proxy_ssl_name site.test;
        proxy_ssl_trusted_certificate $TEST_NGINX_SANDBOX/ca.crt;
    }
--- request
GET /
--- response_body
secure
