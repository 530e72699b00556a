# Names, through nginx's resolver.

use lib 't/lib';
use Test::Fanout;

sub pods { [ map {"$_:$ENV{TEST_NGINX_BACKEND_PORT}"} @_ ] }

sub reached { [ sort @{ report_keys(fetch(shift)->{body}) } ] }

run_blocks;

__DATA__

=== fanout_each calls every address, under the name as Host
--- dns
'pods.test' => [qw(127.0.0.3 127.0.0.1 127.0.0.2 127.0.0.1 ::1)]
--- config
    resolver $TEST_NGINX_RESOLVER;
    location / { fanout_each http://Pods.Test:$TEST_NGINX_BACKEND_PORT; }
--- request
GET /
--- json
succeeded => 3,
results => exactly({
    map { $_ => { body => { server => $_, headers => { host => qr/^pods\.test:$TEST_NGINX_BACKEND_PORT$/i } } } }
        pods(qw(127.0.0.1 127.0.0.2 127.0.0.3))->@*
})
--- scenario
is_deeply report_keys(fetch('/')->{body}), report_keys(answer), 'in the same order each time' for 1 .. 4;



=== or the IPv6 addresses, if there are no others
--- needs: has_ipv6
--- dns
'pods.test' => ['::1']
--- config
    resolver $TEST_NGINX_RESOLVER;
    location / { fanout_each http://pods.test:$TEST_NGINX_BACKEND_PORT; }
--- request
GET /
--- json
results => exactly({ '[::1]:$TEST_NGINX_BACKEND_PORT' => { ok => true } })



=== answers are cached, follow their TTL, and end in NXDOMAIN
--- dns
'pods.test' => [qw(127.0.0.1 127.0.0.2)], 'one.test' => ['127.0.0.1'], 'gone.test' => ['127.0.0.1']
--- config
    resolver $TEST_NGINX_RESOLVER ipv6=off;
    location /pods { fanout_each http://pods.test:$TEST_NGINX_BACKEND_PORT; }
    location /one  { fanout_task a http://one.test:$TEST_NGINX_BACKEND_PORT; }
    location /gone { fanout_each http://gone.test:$TEST_NGINX_BACKEND_PORT; }
--- scenario
is_deeply reached('/pods'), pods(qw(127.0.0.1 127.0.0.2)) for 1 .. 20;
cmp_ok scalar backend->queries->@*, '<', 20, 'not every request asks';
is fetch($_)->{status}, 200 for qw(/one /gone);

backend->dns('pods.test' => [qw(127.0.0.2 127.0.0.3)], 'one.test' => ['127.0.0.3'], 'gone.test' => undef);
wait_until 'the name is gone', sub { sleep 0.1; fetch('/gone')->{status} == 502 };
is_deeply reached('/pods'), pods(qw(127.0.0.2 127.0.0.3));
is fetch_json('/one')->{results}{a}{body}{server}, '127.0.0.3:$TEST_NGINX_BACKEND_PORT', 'despite a pooled connection';
matches fetch_json('/gone'), { succeeded => 0, failed => 1, results => exactly({ 'gone.test' => { error => 'resolve' } }) };



=== a name that fails, has no records or gets no answer is "resolve"
--- dns
'failing.test' => 'servfail', 'empty.test' => [], 'silent.test' => 'silent'
--- config
    resolver $TEST_NGINX_RESOLVER;
    resolver_timeout 300ms;
    location /task { fanout_task a http://$arg_name/; }
    location /each { fanout_each http://$arg_name/; }
--- scenario
for my $name (qw(failing.test empty.test silent.test unknown.test)) {
    my ($task, $each) = map { start "/$_?name=$name" } qw(task each);
    matches $task->json, { results => exactly({ a     => { error => 'resolve' } }) }, "a task on $name";
    matches $each->json, { results => exactly({ $name => { error => 'resolve' } }) }, "each of $name";
}
like fetch_json("/task?name=$_")->{results}{a}{error}, qr/^(resolve|invalid)$/, 'a malformed name'
    for 'a' x 300, 'a..test', '.', ('a' x 64) . '.test';



=== with no resolver, a name from a variable is "resolve" and localhost is loopback
--- config
    location /literal { fanout_task a http://localhost:$TEST_NGINX_BACKEND_PORT/; }
    location /task    { fanout_task a http://$arg_name:$TEST_NGINX_BACKEND_PORT/; }
    location /each    { fanout_each http://$arg_name:$TEST_NGINX_BACKEND_PORT/; }
--- scenario
matches fetch_json('/task?name=pods.test'), { results => { a => { error => 'resolve', message => qr/resolver/ } } };
matches fetch_json('/each?name=pods.test'), { results => exactly({ 'pods.test' => { error => 'resolve' } }) };
is fetch($_)->{status}, 200, $_ for '/literal', '/task?name=localhost', '/task?name=LOCALHOST', '/each?name=localhost';



=== a resolver is not asked for localhost, an address or an upstream
--- fleet: 1
--- dns
localhost => ['127.0.0.2'], fleet => ['127.0.0.2']
--- config
    resolver $TEST_NGINX_RESOLVER;
    location / {
        fanout_task localhost http://localhost:$TEST_NGINX_BACKEND_PORT;
        fanout_task address   http://$TEST_NGINX_BACKEND;
        fanout_task upstream  http://fleet;
    }
--- request
GET /
--- scenario
is_deeply backend->queries, [];



=== with an AAAA and an A record of which one answers, a task succeeds every time
--- needs: has_ipv6
--- dns
'four.test' => [qw(::1 127.0.0.1)], 'six.test' => [qw(::1 127.0.0.2)]
--- config
    resolver $TEST_NGINX_RESOLVER;
    location /four { fanout_task a http://four.test:$TEST_NGINX_BACKEND_PORT method=POST; }
    location /six  { fanout_task a http://six.test:$TEST_NGINX_BACKEND_PORT method=POST; }
--- scenario
backend->stop_listening('127.0.0.2:$TEST_NGINX_BACKEND_PORT');
is fetch_json('/six')->{results}{a}{body}{server}, '[::1]:$TEST_NGINX_BACKEND_PORT' for 1 .. 6;
backend->stop_listening('[::1]:$TEST_NGINX_BACKEND_PORT');
backend->close_idle;
is fetch_json('/four')->{results}{a}{body}{server}, '$TEST_NGINX_BACKEND' for 1 .. 6;



=== many tasks wait for one name, and some of them leave
--- dns
'silent.test' => 'silent'
--- config
    resolver $TEST_NGINX_RESOLVER;
    resolver_timeout 400ms;
    location / {
        fanout_task a http://silent.test/a;
        fanout_task b http://silent.test/b timeout=50ms;
        fanout_task c http://silent.test/c;
    }
--- scenario
my @clients = map { start '/' } 0 .. 9;
wait_until 'the name is asked for', sub { backend->queries->@* };
$_->reset for @clients[ 0, 3, 4, 9 ];
matches $_->json, { failed => 3, results => { a => { error => 'resolve' }, c => { error => 'resolve' } } }
    for @clients[ 1, 2, 5 .. 8 ];



=== a lookup in flight survives a reload
--- dns
'silent.test' => 'silent'
--- config
    resolver $TEST_NGINX_RESOLVER;
    resolver_timeout 500ms;
    location / { fanout_each http://silent.test; }
--- scenario
my $client = start '/';
wait_until 'the name is asked for', sub { backend->queries->@* };
nginx->reload;
is $client->json->{results}{'silent.test'}{error}, 'resolve';
