# gRPC's configuration. peers/grpc.t makes the calls.

use lib 't/lib';
use Test::Fanout;

plan skip_all => 'nginx is built without HTTP/2 or SSL' if grep { !nginx->built_with($_) } qw(http_v2 http_ssl);

run_blocks;

__DATA__

=== what gRPC cannot do fails at nginx -t
--- config
    # HERE
--- scenario
for (
    [ 'fanout_task a grpc://127.0.0.1/ method=GET;',        'cannot be used with "method=GET"' ],
    [ 'fanout_task a grpcs://127.0.0.1/ http_version=1.1;', 'cannot be used with "http_version=1.1"' ],
    [ 'fanout_batch grpc://127.0.0.1:1/;',                  'cannot call the gRPC server "grpc://127.0.0.1:1"' ],
) {
    my ($text, $error) = @$_;
    like +(nginx->test_config_with("location /t { $text }"))[1], qr/\[emerg\].*\Q$error/, $text;
}
