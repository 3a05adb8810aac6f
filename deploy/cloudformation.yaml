AWSTemplateFormatVersion: "2010-09-09"
Description: Buckets, queues, alarms and roles for dq-platform.

Parameters:
  Name:
    Type: String
    Default: dq-platform
    AllowedPattern: "[a-z][a-z0-9-]{1,23}"
    Description: Starts the name of each bucket and queue, and is the namespace of the metrics.
  RunsOn:
    Type: String
    Default: pods.eks.amazonaws.com
    AllowedValues: [pods.eks.amazonaws.com, ecs-tasks.amazonaws.com, ec2.amazonaws.com]
    Description: The service that takes on the roles of the pipeline and of dq serve.
  UndoDays:
    Type: Number
    Default: 30
    MinValue: 1
    Description: How long an object that was deleted or overwritten can be brought back.
  LongestLockDays:
    Type: Number
    Default: 3660
    MinValue: 1
    Description: Nobody can shorten the lock on an audit export, so a longer one is refused as a slip.
  WatchedBuckets:
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:s3:::[^/*]+)?"
    Description: The buckets that hold watched tables, such as arn:aws:s3:::finance
  WatchedTables:
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:s3:::[^/*]+/.*[*])?"
    Description: The objects of those tables, such as arn:aws:s3:::finance/ledger/*
  GlueDatabase:
    Type: String
    Default: ""
    Description: An existing database in which to register silver tables, if any.

Conditions:
  Watches: !Not [!Equals [!Join ["", !Ref WatchedTables], ""]]
  Registers: !Not [!Equals [!Ref GlueDatabase, ""]]
  OnEc2: !Equals [!Ref RunsOn, ec2.amazonaws.com]

Resources:
  Landing:
    Type: AWS::S3::Bucket
    DependsOn: LandedPolicy  # S3 sends a test event at once
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Sub ${Name}-landing-${AWS::AccountId}-${AWS::Region}
      VersioningConfiguration: {Status: Enabled}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            NoncurrentVersionExpiration: {NoncurrentDays: !Ref UndoDays}
            ExpiredObjectDeleteMarker: true
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 7}
      NotificationConfiguration:
        QueueConfigurations:
          - {Event: "s3:ObjectCreated:*", Queue: !GetAtt Landed.Arn}

  LandingPolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref Landing
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Landing.Arn, !Sub "${Landing.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}

  Lake:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Sub ${Name}-lake-${AWS::AccountId}-${AWS::Region}
      VersioningConfiguration: {Status: Enabled}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            NoncurrentVersionExpiration: {NoncurrentDays: !Ref UndoDays}
            ExpiredObjectDeleteMarker: true
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 7}

  LakePolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref Lake
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Lake.Arn, !Sub "${Lake.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}

  Audit:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Sub ${Name}-audit-${AWS::AccountId}-${AWS::Region}
      VersioningConfiguration: {Status: Enabled}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      ObjectLockEnabled: true

  AuditPolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref Audit
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Audit.Arn, !Sub "${Audit.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}
          - Sid: LockedOnly
            Effect: Deny
            Principal: "*"
            Action: s3:PutObject
            Resource: !Sub ${Audit.Arn}/*
            Condition:
              StringNotEquals: {s3:object-lock-mode: COMPLIANCE}
          - Sid: NotForEver
            Effect: Deny
            Principal: "*"
            Action: [s3:PutObject, s3:PutObjectRetention]
            Resource: !Sub ${Audit.Arn}/*
            Condition:
              NumericGreaterThan: {s3:object-lock-remaining-retention-days: !Ref LongestLockDays}
          # A lock keeps a version, but a delete marker would still hide it.
          - Sid: NeverHidden
            Effect: Deny
            Principal: "*"
            Action: s3:DeleteObject
            Resource: !Sub ${Audit.Arn}/*

  # No dead-letter queue: the sensor deletes an event once it has noted the object, and the sweeper finds lost ones.
  Landed:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      QueueName: !Sub ${Name}-landed
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  LandedPolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Landed]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: s3.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt Landed.Arn
            Condition:
              StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}
              # Spelt out, because the bucket waits for this policy.
              ArnEquals:
                aws:SourceArn: !Sub arn:${AWS::Partition}:s3:::${Name}-landing-${AWS::AccountId}-${AWS::Region}

  Insights:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      QueueName: !Sub ${Name}-insights
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 604800  # less than a dead letter's, whose age starts here
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadInsights.Arn, maxReceiveCount: 5}

  DeadInsights:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      QueueName: !Sub ${Name}-insights-dead
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  Alarms:
    Type: AWS::SNS::Topic
    Properties:
      TopicName: !Sub ${Name}-alarms

  # SQS's own age leaves out a message that has been deleted, or received three times. The sweeper publishes this one.
  LandedWaiting:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A file landed 30 minutes ago and has not been taken. The sensor dq_sources says why.
      Namespace: !Ref Name
      MetricName: OldestLandedAge
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1800
      TreatMissingData: ignore  # between two sweeps
      AlarmActions: [!Ref Alarms]

  LandedUnread:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Nothing has read S3's events for 30 minutes. Is Dagster's daemon running?
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions:
        - {Name: QueueName, Value: !GetAtt Landed.QueueName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1800
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  InsightsWaiting:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An insight has waited an hour for its consumer.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions:
        - {Name: QueueName, Value: !GetAtt Insights.QueueName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 3600
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  InsightsDead:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: There are dead letters. Mend the cause, and run dq redrive.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt DeadInsights.QueueName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  VersionHeld:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The gate has held a version. The console says which, and why.
      Metrics:
        - Id: held
          Expression: !Sub SELECT SUM(VersionsHeld) FROM SCHEMA("${Name}", Dataset)
          Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  PipelineRole:
    Type: AWS::IAM::Role
    Properties:
      Description: The code location, its runs, and dq commands.
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: !Ref RunsOn}
            Action: [sts:AssumeRole, sts:TagSession]
      Policies:
        - PolicyName: pipeline
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # Not DeleteObjectVersion, so whatever it removes can be brought back.
              - Effect: Allow
                Action: [s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource: !Sub ${Lake.Arn}/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:PutObjectRetention]
                Resource: !Sub ${Audit.Arn}/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Audit.Arn
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt Landed.Arn
              - Effect: Allow
                Action: [sqs:SendMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt Insights.Arn
              - Effect: Allow
                Action: [sqs:SendMessage, sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt DeadInsights.Arn

  PipelineProfile:
    Type: AWS::IAM::InstanceProfile
    Condition: OnEc2
    Properties:
      Roles: [!Ref PipelineRole]

  ServeRole:
    Type: AWS::IAM::Role
    Properties:
      Description: dq serve, which takes an approved or overridden version through the gate.
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: !Ref RunsOn}
            Action: [sts:AssumeRole, sts:TagSession]
      Policies:
        - PolicyName: serve
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource:
                  - !Sub ${Lake.Arn}/silver/*
                  - !Sub ${Lake.Arn}/staged/*
                  - !Sub ${Lake.Arn}/quarantine/*
                  - !Sub ${Lake.Arn}/condemned/*
                  - !Sub ${Lake.Arn}/resolved/*
                  - !Sub ${Lake.Arn}/erased/*
                  - !Sub ${Lake.Arn}/metrics/*
                  - !Sub ${Lake.Arn}/results/*
                  - !Sub ${Lake.Arn}/logs/errors/*
                  - !Sub ${Lake.Arn}/rules/*
                  - !Sub ${Lake.Arn}/audit/*
                  - !Sub ${Lake.Arn}/_index/*
                  - !Sub ${Lake.Arn}/_scratch/*

  Judging:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: judging
      Roles: [!Ref PipelineRole, !Ref ServeRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # Judging a version again may read its control file, in landing.
          - Effect: Allow
            Action: s3:GetObject
            Resource: [!Sub "${Landing.Arn}/*", !Sub "${Lake.Arn}/*"]
          - Effect: Allow
            Action: s3:ListBucket
            Resource: [!GetAtt Landing.Arn, !GetAtt Lake.Arn]
          - Effect: Allow
            Action: cloudwatch:PutMetricData
            Resource: "*"
            Condition:
              StringEquals: {cloudwatch:namespace: !Ref Name}

  Watching:
    Type: AWS::IAM::Policy
    Condition: Watches
    Properties:
      PolicyName: watching
      Roles: [!Ref PipelineRole, !Ref ServeRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !Ref WatchedBuckets
          - Effect: Allow
            Action: s3:GetObject
            Resource: !Ref WatchedTables
          # Whatever another policy allows.
          - Effect: Deny
            Action: [s3:Put*, s3:Delete*]
            Resource: !Ref WatchedTables

  Registering:
    Type: AWS::IAM::Policy
    Condition: Registers
    Properties:
      PolicyName: registering
      Roles: [!Ref PipelineRole, !Ref ServeRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [glue:GetTable, glue:CreateTable, glue:UpdateTable]
            Resource:
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${GlueDatabase}
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${GlueDatabase}/*

  ReaderRole:
    Type: AWS::IAM::Role
    Properties:
      Description: Reads and lists silver and insight tables.
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          # Those in this account whose own policy lets them.
          - Effect: Allow
            Principal: {AWS: !Sub "arn:${AWS::Partition}:iam::${AWS::AccountId}:root"}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: reader
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:GetObject
                Resource: [!Sub "${Lake.Arn}/silver/*", !Sub "${Lake.Arn}/insight/*"]
              # Release 0.1.0 kept held files in silver's folder. Run dq migrate before allowing this on its lake.
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Lake.Arn
                Condition:
                  StringLike:
                    s3:prefix: [silver/*, insight/*]

  FindingTables:
    Type: AWS::IAM::Policy
    Condition: Registers
    Properties:
      PolicyName: finding-tables
      Roles: [!Ref ReaderRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - glue:GetDatabase
              - glue:GetDatabases
              - glue:GetTable
              - glue:GetTables
              - glue:GetPartition
              - glue:GetPartitions
              - glue:BatchGetPartition
            Resource:
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${GlueDatabase}
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${GlueDatabase}/*
          # Spark looks for this database before it reads any other.
          - Effect: Allow
            Action: glue:GetDatabase
            Resource: !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/default

Outputs:
  Lake:
    Description: lake in dq.yaml. The roles expect no prefix after it.
    Value: !Sub s3://${Lake}
  Landing:
    Description: With /DATASET after it, source.path in a dataset
    Value: !Sub s3://${Landing}
  Audit:
    Description: With /FILE after it, where dq audit export writes
    Value: !Sub s3://${Audit}
  SensorsQueue:
    Description: sensors.queue in dq.yaml
    Value: !Ref Landed
  OutboxQueue:
    Description: outbox.queue in dq.yaml
    Value: !Ref Insights
  OutboxDeadLetterQueue:
    Description: outbox.dead_letter_queue in dq.yaml
    Value: !Ref DeadInsights
  CloudwatchNamespace:
    Description: cloudwatch.namespace in dq.yaml
    Value: !Ref Name
  AlarmTopic:
    Description: Subscribe to it, or nobody hears the alarms
    Value: !Ref Alarms
  PipelineRole:
    Value: !GetAtt PipelineRole.Arn
  PipelineProfile:
    Condition: OnEc2
    Value: !Ref PipelineProfile
  ServeRole:
    Value: !GetAtt ServeRole.Arn
  ReaderRole:
    Value: !GetAtt ReaderRole.Arn
