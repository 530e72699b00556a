# fanout_set with programs and with each source, and lists of objects.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== a program's value is text in a URL and JSON in a body
--- backend
'/a' => reply_json('{"name": "a/b?", "lines": [{"n": 1.50}, {"n": 2}]}', 201, 'Location: /one', 'X-Twice: 1', 'X-Twice: 2')
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/a;
        fanout_set $name  a '.name | ascii_upcase';
        fanout_set $all   a '{$name, counts: [.lines[].n]}';
        fanout_set $heard a '[$result.status, $result.headers.location[], $result.headers["x-twice"], $result.body.name]';
        fanout_task b http://$TEST_NGINX_BACKEND/$name after=a method=POST 'body={"all":$all,"heard":$heard}';
    }
--- request
GET /
--- json
results => { a => { headers => undef } }
--- received
{ path => '/a' }, { target => '/A%2FB%3F', body => '{"all":{"name":"A/B?","counts":[1.50,2]},"heard":[201,"/one",["1","2"],"a/b?"]}' }



=== null, no output and an error are no value
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/;
        fanout_set $null a null;
        fanout_set $none a empty;
        fanout_set $bad  a 'error("mine")';
        fanout_task null http://$TEST_NGINX_BACKEND/$null after=a;
        fanout_task none http://$TEST_NGINX_BACKEND/ after=a if=$none;
        fanout_task bad  http://$TEST_NGINX_BACKEND/$bad after=a;
    }
--- request
GET /
--- error_code: 502
--- json
results => exactly { a => { ok => true }, null => { error => 'dependency' }, bad => { error => 'dependency' } }
--- error_log
the program of fanout_set $bad failed for "a": mine, at line 1, column 1 of the program



=== a group is a source once all of it has succeeded
--- backend
'/1' => [ delay(0.05), reply_json('{"ids": ["x", "y"]}') ],
'/2' => reply(200, '{"ids": ["z"]}', 'Content-Type: text/plain')
--- config
    location / {
        fanout_map 1,2 http://$TEST_NGINX_BACKEND/$fanout_item name=pages;
        fanout_set $ids   pages '[.[].ids[]]';
        fanout_set $first pages /1/ids/0;
        fanout_map $ids http://$TEST_NGINX_BACKEND/$first/$fanout_item name=items after=pages;
        fanout_task count http://$TEST_NGINX_BACKEND/$first after=items;
        fanout_format ndjson;
        fanout_concurrency 1;
    }
--- request
GET /
--- received
map { +{ path => $_ } } qw(/1 /2 /x/x /x/y /x/z /x)



=== objects are keyed by index, also when they are alike, and each can be posted
--- backend
'/list' => reply_json('[{"id": 1.0}, {"id": 1.0}, null, "text"]')
--- config
    location / {
        fanout_task list http://$TEST_NGINX_BACKEND/list;
        fanout_set $all list "";
        fanout_map $all http://$TEST_NGINX_BACKEND/ method=POST body=$fanout_item name=each after=list;
        fanout_format jq '.each | map_values(.body)';
    }
--- request
GET /
--- response_body
{"0":"{\"id\": 1.0}","1":"{\"id\": 1.0}","3":"\"text\""}



=== each item has its own fields, which may use the values above them
--- backend
'/list' => reply_json('{"zone": "eu", "hosts": [{"id": "a b", "on": true}, {"id": "off", "on": false}, {"on": true}, {"id": 7, "on": true}]}')
--- config
    location / {
        fanout_task list http://$TEST_NGINX_BACKEND/list;
        fanout_set $hosts list /hosts;
        fanout_set $zone  list /zone;
        fanout_set $id    $fanout_item /id;
        fanout_set $on    $fanout_item .on;
        fanout_set $label $fanout_item '"\\($zone)-\\($id)"';
        fanout_map $hosts http://$TEST_NGINX_BACKEND/$id "header=X-Label: $label" if=$on name=hosts after=list;
        fanout_concurrency 1;
    }
--- request
GET /
--- error_code: 502
--- json
results => exactly { list => {}, 'hosts/0' => { ok => true }, 'hosts/2' => { message => 'no value for $id' }, 'hosts/3' => { ok => true } }
--- received
{}, { target => '/a%20b', headers => { 'x-label' => 'eu-a b' } }, { target => '/7', headers => { 'x-label' => 'eu-7' } }



=== an item of a plain list is a string
--- config
    location / {
        fanout_set $shard $fanout_item 'tonumber % 2';
        fanout_set $same  $fanout_item "";
        fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$shard/$same;
        fanout_concurrency 1;
    }
--- request
GET /?ids=10,11
--- received
{ path => '/0/10' }, { path => '/1/11' }



=== the client's JSON is a source, also from a file, and can still be forwarded
--- config
    client_body_buffer_size 1k;
    fanout_max_tasks 2;
    fanout_max_buffered 1m;
    location / {
        fanout_set $user  $request_body /user;
        fanout_set $ids   $request_body '[.lines[].id]';
        fanout_map $ids   http://$TEST_NGINX_BACKEND/$user/$fanout_item name=lines;
        fanout_task whole http://$TEST_NGINX_BACKEND/whole forward;
        fanout_report_body off;
    }
--- scenario
for my $size (1, 500_000) {
    my $body = encode_json { user => 'a/b', lines => [ { id => 1 }, { id => 2 } ], padding => 'x' x $size };
    is_deeply report_keys(fetch('POST /', body => $body)->{body}), [qw(lines/1 lines/2 whole)];
    is backend->requests('/whole')->[-1]{body}, $body;
}
is backend->requests('/a%2Fb/2')->@*, 2;

for ('', 'a=1', '{"user":', '[' x 513 . ']' x 513) {
    matches fetch('POST /', body => $_), { status => 400, body => qr/"invalid".*not JSON/ };
}
matches fetch('POST /', body => '{"lines":[{"id":1},{"id":2},{"id":3}]}'), { status => 400, body => qr/too_large/ };
matches fetch('POST /', body => '"' . 'x' x 2**20 . '"'), { status => 413, body => qr/fanout_max_buffered/ };
is backend->stats->{requests}, 6, 'nothing was sent for those';



=== objects count against fanout_max_tasks
--- backend
'/list' => reply_json('[{},{},{}]')
--- config
    location / {
        fanout_task list http://$TEST_NGINX_BACKEND/list;
        fanout_set $all list .;
        fanout_map $all http://$TEST_NGINX_BACKEND/ name=each after=list;
        fanout_max_tasks 2;
    }
--- request
GET /
--- error_code: 502
--- json
results => { each => { error => 'too_large' } }



=== the arguments are a source, with an array for a name that repeats
--- config
    location / {
        fanout_set $all $args .;
        fanout_set $q   $args /q;
        fanout_set $ids $args '[.id] | flatten';
        fanout_map $ids http://$TEST_NGINX_BACKEND/$fanout_item?q=$q name=items;
        fanout_format jq '[$all, [.items[].target]]';
    }
--- scenario
is fetch('/?id=1&q=a+b%26%22&id=2&&flag&id=3&%FF=%')->{body},
    qq([{"id":["1","2","3"],"q":"a b&\\"","flag":"","\xEF\xBF\xBD":"%"},["/1?q=a%20b%26%22","/2?q=a%20b%26%22","/3?q=a%20b%26%22"]]\n);
is fetch('/?id=7&q=x')->{body}, qq([{"id":"7","q":"x"},["/7?q=x"]]\n);



=== fanout_set_header with a value goes to the tasks that can use the value
--- backend
'/token' => reply_json('{"token": "secret"}')
--- config
    location / {
        fanout_set_header Authorization "Bearer $token";
        fanout_set_header X-All all;
        fanout_task login http://$TEST_NGINX_BACKEND/token hidden;
        fanout_set  $token login /token;
        fanout_task a http://$TEST_NGINX_BACKEND/a after=login;
        fanout_task b http://$TEST_NGINX_BACKEND/b after=a;
    }
--- request
GET /
--- received
{ path => '/token', headers => { authorization => undef, 'x-all' => 'all' } },
map { +{ path => $_, headers => { authorization => 'Bearer secret', 'x-all' => 'all' } } } qw(/a /b)
