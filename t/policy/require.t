# fanout_require: how many successes make a 200.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== all, majority and a number, each met and missed by one
--- backend
'*' => sub ($request) { reply($request->{path} =~ /ok/ ? 200 : 500) }
--- config
    location /all      { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /majority { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require majority; }
    location /two      { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 2; }
    location /none     { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 0; }
--- scenario
my %expected = (
    '/all?do=ok1,ok2,ok3'              => 200,
    '/all?do=ok1,ok2,bad'              => 502,
    '/majority?do=ok'                  => 200,
    '/majority?do=bad'                 => 502,
    '/majority?do=ok1,bad,ok2'         => 200,
    '/majority?do=ok,bad1,bad2'        => 502,
    '/majority?do=ok1,ok2,ok3,bad'     => 200,
    '/majority?do=ok1,ok2,bad1,bad2'   => 502,
    '/two?do=bad1,bad2,bad3,ok1,ok2'   => 200,
    '/two?do=bad1,bad2,bad3,bad4,ok'   => 502,
    '/two?do=ok'                       => 502,
    '/none?do=bad1,bad2'               => 200,
);
is fetch($_)->{status}, $expected{$_}, $_ for sort keys %expected;



=== a 200 with a failed task is not for caches
--- backend
'/bad' => reply(500)
--- config
    location / { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 1; }
--- scenario
matches fetch('/?do=a,b'),   { status => 200, headers => { 'cache-control' => undef } };
matches fetch('/?do=a,bad'), { status => 200, headers => { 'cache-control' => 'no-store' } };



=== by default the answer waits for every task, met or out of reach
--- backend
'/bad'  => reply(500),
'/late' => [ gate, reply(200) ]
--- config
    fanout_concurrency 1;
    location /met  { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 1; }
    location /lost { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; }
--- scenario
my ($met, $lost) = (start('/met?do=ok,late,queued'), start('/lost?do=bad,late,queued'));
wait_until 'both late tasks are held', sub { backend->requests('/late')->@* == 2 };
ok !$met->answered && !$lost->answered, 'neither is answered yet';
backend->release;
matches $met->json,  { succeeded => 3, failed => 0, unfinished => 0 };
matches $lost->json, { succeeded => 2, failed => 1, unfinished => 0 };



=== the deadline makes a 504 only of a requirement that is not met
--- backend
'/hang' => hang
--- config
    fanout_timeout 1s;
    location /one { fanout_map ok,hang http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 1; }
    location /two { fanout_map ok,hang http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 2; }
--- scenario
my @responses = map { $_->response } start('/one'), start('/two');
matches \@responses, [ { status => 200 }, { status => 504 } ];
is_deeply outcomes($_->{body}), { ok => 200, hang => 'timeout' } for @responses;



=== the requirement is inherited, and counts what fanout_success counts
--- backend
'/gone' => reply(404),
'/bad'  => reply(500)
--- http_config
    fanout_require 1;
--- config
    location /plain   { fanout_map gone,bad http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /lenient { fanout_map gone,bad http://$TEST_NGINX_BACKEND/$fanout_item; fanout_success 404; }
--- scenario
is fetch('/plain')->{status},   502;
is fetch('/lenient')->{status}, 200;



=== no tasks at all is a 200, whatever is required
--- config
    location /two      { fanout_map $arg_do http://$TEST_NGINX_BACKEND/; fanout_require 2; }
    location /race     { fanout_map $arg_do http://$TEST_NGINX_BACKEND/; fanout_require 1; fanout_stragglers cancel; }
    location /left-out { fanout_task t http://$TEST_NGINX_BACKEND/ if=$arg_do; fanout_require majority; }
--- scenario
matches fetch($_), { status => 200, body => qr/"results":\s*\{\}/ }, $_ for qw(/two /race /left-out);



=== but a write or an auth_request that needs successes has none
--- needs: nginx->built_with('http_auth_request')
--- config
    fanout_require 1;
    location /write  { fanout_map $arg_to http://$TEST_NGINX_BACKEND/ forward; }
    location = /auth { fanout_map $http_x_groups http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /page   { auth_request /auth; proxy_pass http://$TEST_NGINX_BACKEND; }
--- request eval
[ 'PUT /write', 'PUT /write?to=a', 'GET /page' ]
--- error_code eval
[ 502, 200, 500 ]
