# fanout_map: one task for each item of a list.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== lists as browsers and people write them
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/item?id=$fanout_item; }
--- scenario
my %keys = (
    '3,1,2'                 => [ 3, 1, 2 ],
    '1%2C2%2c3'             => [ 1, 2, 3 ],
    '1,%202%20,%093'        => [ 1, 2, 3 ],
    '1%2C+2%2C+3'           => [ 1, 2, 3 ],
    ',1,,%20,2,'            => [ 1, 2 ],
    '1%2C%0D%0A2%0D%0A'     => [ 1, 2 ],
    'b,a,b,%61'             => [qw(b a)],
    '0,00,A,a'              => [qw(0 00 A a)],
    'New+York,a%2Bb'        => [ 'New York', 'a+b' ],
    'Z%C3%BCrich,100%,%zz'  => [ "Z\x{fc}rich", '100%', '%zz' ],
    'a%252Cb'               => ['a%2Cb'],
    '%22q%22,back%5C'       => [ '"q"', 'back\\' ],
);
for my $list (sort keys %keys) {
    my $response = fetch("/?ids=$list");
    is_deeply [ $response->{status}, report_keys($response->{body})->@* ], [ 200, $keys{$list}->@* ], $list;
}
is backend->stats->{requests}, scalar(map {@$_} values %keys), 'each item was sent once';



=== an empty list is a 200 with no results
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item; }
--- scenario
for ('/', '/?ids=', '/?ids=,%20,') {
    my $response = fetch($_);
    is $response->{status}, 200;
    is_deeply decode_json($response->{body}), { results => {}, succeeded => 0, failed => 0, unfinished => 0 };
}
is backend->stats->{requests}, 0;



=== an item stays text in the target, a header and a JSON body
--- config
    location / {
        fanout_map $arg_ids http://$TEST_NGINX_BACKEND/p/$fanout_item?q=$fanout_item method=PUT
            "header=X-Item: $fanout_item" 'body={"item":"$fanout_item"}';
    }
--- request
GET /?ids=a%2Fb%3Fc%23d%26e%3D%22f%22+%25
--- received
{
    target  => '/p/a%2Fb%3Fc%23d%26e%3D%22f%22%20%25?q=a%2Fb%3Fc%23d%26e%3D%22f%22%20%25',
    headers => { 'x-item' => 'a/b?c#d&e="f" %' },
    body    => '{"item":"a/b?c#d&e=\"f\" %"}',
}



=== an item that would leave its path or break a header fails alone
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/p/$fanout_item/x "header=X-Item: $fanout_item"; }
--- request
GET /?ids=..,.,..%2Fadmin,a%0D%0AX-Admin:1,fine
--- error_code: 502
--- json
results => { map { $_ => { error => 'invalid' } } '..', '.', '../admin', "a\r\nX-Admin:1" }
--- received
{ target => '/p/fine/x' }
--- scenario
is_deeply [ nginx->log_lines(qr/^X-Admin/) ], [], 'nor does it add a line to the log';



=== an item that is not UTF-8 reaches the server exactly, in a report that is still JSON
--- backend
'*' => reply(200)
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item; fanout_concurrency 1; }
--- request
GET /?ids=Z%FCrich,Z%F6rich
--- received
{ target => '/Z%FCrich' }, { target => '/Z%F6rich' }
--- scenario
is scalar keys decode_json(answer)->{results}->%*, 2;



=== an item may choose a shard, but not another host
--- config
    location /shard { fanout_map $arg_ids http://127.0.0.$fanout_item:$TEST_NGINX_BACKEND_PORT/; }
    location /glued { fanout_map $arg_ids http://$TEST_NGINX_BACKEND$fanout_item; }
--- scenario
matches fetch_json('/shard?ids=2,3')->{results},
    { map { $_ => { body => { server => "127.0.0.$_:$TEST_NGINX_BACKEND_PORT" } } } 2, 3 };
matches [ values fetch_json('/glued?ids=@127.0.0.2:$TEST_NGINX_BACKEND_PORT')->{results}->%* ], [ { error => 'invalid' } ];
is backend->stats->{requests}, 2;



=== a task is a fresh GET, and name= goes before each key
--- config
    location / { fanout_map $http_x_ids http://$TEST_NGINX_BACKEND/$fanout_item name=user; }
--- more_headers
X-Ids: 1, 2
Cookie: private
--- request
POST /
private
--- json
results => exactly { map { ("user/$_" => { ok => true }) } 1, 2 }
--- received
({ method => 'GET', body => '', headers => { cookie => undef, 'x-ids' => undef } }) x 2



=== over fanout_max_tasks the answer is a 400 and nothing is sent
--- backend
'*' => reply(200)
--- config
    location /default { fanout_map $arg_a http://$TEST_NGINX_BACKEND/; }
    location /three {
        fanout_task fixed http://$TEST_NGINX_BACKEND/;
        fanout_map $arg_a http://$TEST_NGINX_BACKEND/ name=a;
        fanout_map $arg_b http://$TEST_NGINX_BACKEND/ name=b;
        fanout_max_tasks 3;
    }
--- scenario
for ('/three?a=1,2,3,4', '/three?a=1,2&b=1,2', '/default?a=' . join ',', 1 .. 1001) {
    my $response = fetch($_);
    is $response->{status}, 400;
    matches decode_json($response->{body}), { error => { code => qr/\w/, message => qr/fanout_max_tasks/ } };
}
is backend->stats->{requests}, 0;
is fetch_json('/three?a=1,1,1,2,&b=1')->{succeeded}, 4, 'repeats and fixed tasks do not count';
is fetch_json('/default?a=' . join ',', 1 .. 1000)->{succeeded}, 1000;
