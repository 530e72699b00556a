# Every release opens and delivers the samples in t/spool/, one for each version of the format.
# A sample is never made again.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Spool;

run_blocks;

__DATA__

=== version 1: tasks that wait, one that a killed worker held, and a finished job
--- main_config
    working_directory $TEST_NGINX_SANDBOX;
--- fleet: 1
--- backend
'/hooks/ada' => reply_json({ to => 'ada', id => '7' }),
'/hooks/bob' => in_turn(reply_json({}), reply_json({ to => 'bob', id => '7' }))
--- http_config
    upstream ok { server $TEST_NGINX_BACKEND; }
    fanout_spool $TEST_NGINX_SANDBOX/empty keep=36500d;
--- config
    fanout_stragglers persist;
    fanout_retries 9 non_idempotent on=rejected;
    location /purge/ { fanout_each http://fleet; }
    location /hooks  { fanout_map a http://fleet/ name=hook; fanout_success_if '.to == $fanout_item and .id == $arg_id'; }
    location /quorum { fanout_task hung http://ok/; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
mkdir '$TEST_NGINX_SPOOL';
chmod 0666, write_file '$TEST_NGINX_SPOOL/spool.db', read_file 't/spool/version-1.db';
nginx->wait_for_exit(nginx->reload(sub { s{\S+/empty}{$TEST_NGINX_SPOOL} }));

matches finished_job('094c612e45272cb79f57e3ecd7efcd469f57e3ecd7efcd47'), { results => exactly { 'unix:backend.sock' => { ok => true, attempts => 2 } } };
matches finished_job('090d5df73d09d541d9e19dabec3ad5e5d9e19dabec3ad5e7'),
    { results => exactly { 'hook/ada' => { ok => true, attempts => 2 }, 'hook/bob' => { ok => true, attempts => 3 } } };
matches finished_job('58d526e707ffc157423ef1ccab605b0a423ef1ccab605b09'), { results => exactly { done => { status => 204 }, hung => { status => 200 } } };
matches fetch_json('/jobs/d0c1af121154d81088724db518ad2a8e88724db518ad2a8a'), { done => true, results => exactly { t => { status => 204 } } };

my $hook = sub ($name, $key) {
    return { method => 'POST', target => "/hooks/$name", body => '{"to":["ada","bob"]}', headers => { 'idempotency-key' => $key } };
};
matches [ sort { $a->{target} cmp $b->{target} } backend->requests->@* ], [
    $hook->(ada => 'bb90fd0a-6972-4ea0-8924-912552da8265'),
    ($hook->(bob => 'bb90fd0a-6972-4ea0-8924-912552da8266')) x 2,
    { method => 'PUT', target => '/hung', body => 'blue', headers => { 'content-type' => 'text/plain', 'idempotency-key' => '5c198e29-9476-47b0-9715-3d5ffd47fa5a' } },
    { method => 'PURGE', target => '/purge/a%2Fb?v=1', headers => { host => 'edges', 'x-bytes' => "\xff\xfe", 'idempotency-key' => '4fac435d-89e9-487e-8cdf-adee5aaf8e58' } },
];
